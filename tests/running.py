import fgdsl


def run(text, data=None, params=None, method="auto", **options):
    return fgdsl.compile(fgdsl.parse(text, **params or {}), method).run(data, **options)


def explain(text, data=None, params=None, **options):
    return fgdsl.compile(fgdsl.parse(text, **params or {}), "bp").explain(data, **options)
