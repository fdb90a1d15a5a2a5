mamba:
  texture_width: 4
  widths:
  - 4
  - 4
  - 4
recipe:
  batch_windows: 1
  validations: 1
steps: 4
