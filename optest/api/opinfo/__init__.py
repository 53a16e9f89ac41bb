"""Cases from PyTorch's op database, which is read from the installed PyTorch.

declared   reads a class that names an entry
database   finds an entry, and what PyTorch's own tests expect of it
depth      how many samples and which probes a check takes
forms      the functions that it stands for
members    turns the entry's samples, forms and error inputs into cases
"""
