"""The blocks that layers are made of. Each appends its ops, for one shard, to a builder."""
