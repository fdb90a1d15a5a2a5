"""All of a post-norm transformer block that comes after its attention."""
