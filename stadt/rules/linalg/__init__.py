"""Linear algebra, contractions and Fourier transforms."""
