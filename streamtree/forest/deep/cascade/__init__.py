"""The cascade: layers of forests, each of which sees the class vectors of the layer before."""
