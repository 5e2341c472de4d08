"""Quantised language models, against llama.cpp."""
