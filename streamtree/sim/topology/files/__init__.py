"""Reading graphs, measured links and weights from the files in which users keep them.

networkx reads GraphML and GML. Delimited files are cut into cells by `streamtree.data.io`, and the modules
here decide what the cells mean, from the column names in `headings` or else from their shape.
"""
