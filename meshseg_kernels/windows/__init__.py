"""Windows: sets of points that lie close together."""
