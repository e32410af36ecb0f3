- id: hotfuse
  name: hotfuse
  description: Report PyTorch code that has a faster form
  entry: hotfuse check
  language: rust
  types_or: [python, jupyter]
  # One process reads the profile once, and uses every core by itself.
  require_serial: true
