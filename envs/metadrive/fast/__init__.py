"""A faster MetaDrive that is still MetaDrive. All patches for speed are here, for this version alone."""

VERSION = "0.4.3"
