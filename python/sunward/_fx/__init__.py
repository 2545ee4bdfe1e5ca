"""Compiles FX graphs whose nodes carry fake values, as Dynamo's and AOTAutograd's do.

`lowering` turns each node into ATen calls, `partition` gathers runs of such nodes into pieces and
leaves the rest to PyTorch, and a `piece` compiles itself when it is first called.
"""
