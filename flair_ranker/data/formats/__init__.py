"""One file for each format. A file that defines `FORMATS` here is found by `registry`."""
