"""One module or package for each file format. ``pygno.io.registry`` lists them."""
