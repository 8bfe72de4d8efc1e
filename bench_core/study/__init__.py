"""Study and family files: their validated models, and the loader."""
