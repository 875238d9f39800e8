"""Three objectives for censored data. Each is a loss on the outputs of any flexible model."""
