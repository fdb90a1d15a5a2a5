"""A linear layer with its activation or residual."""
