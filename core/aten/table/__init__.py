"""The op table. tools/codegen/rows.py explains the kinds of row."""
