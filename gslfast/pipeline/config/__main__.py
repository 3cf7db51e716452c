from gslfast.pipeline.config import schema_text

print(schema_text(), end="")
