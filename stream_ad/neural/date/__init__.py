"""DATE (Manolache, Brad and Burceanu, 2021): a transformer learns to spot corruptions of normal text."""
