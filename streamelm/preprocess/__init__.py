"""Steps that prepare each block of raw rows. The model keeps them, with what they learnt."""
