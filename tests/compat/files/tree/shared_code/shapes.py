SHAPE = (2, 3)
