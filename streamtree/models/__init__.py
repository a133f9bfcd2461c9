"""The shared models: each is what `SharedModel` asks for, and no protocol knows more of it."""
