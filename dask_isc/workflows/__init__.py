"""One function per operation: a model goes in and a new one comes out. None tests what kind of input it has."""
