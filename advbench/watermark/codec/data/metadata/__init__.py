"""The metadata of watermarked copies, which are meant for publishing.

Rights, credit, descriptions and AI provenance are kept. Location, device identifiers and embedded
images are not: the difference to a thumbnail of the original would reveal the watermark. Fields
are selected by allowlists, since vendors store private data under names of their own.
"""
