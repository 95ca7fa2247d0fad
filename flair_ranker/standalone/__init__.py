"""The way from a text to an answer, as code that an export carries with it.

`Predictor` imports these modules, and `inference.export.scripts` joins them into one file. So they import nothing else
of the package, only by `from ... import name`, and no two of them define the same name.
"""
