# A small classifier for machines with no GPU. No basis for publishing.
engine: classifier
path: sentence-transformers/all-MiniLM-L6-v2
