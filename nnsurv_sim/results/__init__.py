"""The fit store, the saved plan, and the result tables that are computed from them."""
