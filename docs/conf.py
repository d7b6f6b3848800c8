"""Settings for Sphinx. `make site` builds the manual into build/site."""

import pygno

project, release = "pygno", pygno.__version__
extensions = ["myst_parser", "sphinx.ext.autodoc", "sphinx.ext.napoleon"]
html_theme, html_title, html_show_copyright = "furo", "pygno", False
myst_heading_anchors = 3
myst_fence_as_directive = ["math"]
autodoc_default_options = {"members": True, "member-order": "bysource"}
autodoc_typehints, autodoc_inherit_docstrings = "none", False
napoleon_custom_sections = ["Shapes"]
napoleon_use_ivar, napoleon_use_param = True, False
