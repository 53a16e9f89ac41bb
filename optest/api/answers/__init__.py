"""`optest.verify`: judge an answer's `ModelNew` against a problem's `Model`, in KernelBench's format."""
