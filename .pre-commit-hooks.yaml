- id: hotfuse
  name: hotfuse
  description: Report PyTorch code that has a faster form
  entry: hotfuse check
  language: rust
  types: [python]
  # One process reads the profile once, and uses every core by itself.
  require_serial: true
