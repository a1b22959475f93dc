"""The typed A-normal-form graph that every stage works on. See docs/ir.md."""
