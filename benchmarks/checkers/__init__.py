"""optest beside torch gradcheck, gradgradcheck and JAX check_grads: speed, sharpness and scale."""
