"""The loop around any expression: elementwise functions, softmax, normalisation and pooling."""
