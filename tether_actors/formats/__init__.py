"""Other people's formats, and our own files. Import the module that you need."""
