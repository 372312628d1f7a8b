"""What every HTTP interface shares, apart from how its server moves the bytes."""
