"""The kinds of cell, the order of their nodes, and their flat storage. Private to pygno."""
