"""CVDD (Ruff et al., 2019): a text is normal when its attended words lie near a few learned contexts."""
