"""How well one small policy learns each tokenizer's rows. See docs/policies.md."""
