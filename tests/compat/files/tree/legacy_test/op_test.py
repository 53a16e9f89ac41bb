raise ImportError("this stands for the harness of Paddle, which must not be loaded")
