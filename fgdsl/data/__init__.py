"""The user's files and objects, bound to a model as labelled arrays; and files for the user."""
