"""Grouping, moving and summarising whole segments while a batch is prepared."""
