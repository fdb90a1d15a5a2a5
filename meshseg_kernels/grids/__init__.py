"""Pooling over the blocks of a sparse grid."""
