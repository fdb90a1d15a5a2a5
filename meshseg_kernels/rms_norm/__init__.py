"""RMSNorm in one pass over memory."""
