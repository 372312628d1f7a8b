"""Pure rules: (state, request, time) in; changes or a `Refusal` out. Nothing here does I/O."""
