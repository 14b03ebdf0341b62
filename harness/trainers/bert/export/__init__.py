"""Turn a trained model into one that other libraries load."""
