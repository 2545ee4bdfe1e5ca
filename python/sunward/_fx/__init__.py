"""Compiles FX graphs whose nodes carry fake values, as Dynamo's and AOTAutograd's do.

A `survey` has `lowering` turn each node into ATen calls. `partition` gathers runs of such nodes
into sections, and leaves the rest to PyTorch. A `piece` compiles its section at its first call.
"""
