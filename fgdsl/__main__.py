from fgdsl.cli import main

main()
