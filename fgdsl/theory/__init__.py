"""Linearisation, spectra and thresholds. Its modules are imported only when they are used."""
