"""The neighbours of triangles that need not form a manifold."""
