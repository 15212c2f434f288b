"""Where the voxels lie: axes, affines, spacing and geometry."""
