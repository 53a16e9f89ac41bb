"""What a person needs to act on a failure: messages, a smaller input, and a script."""
