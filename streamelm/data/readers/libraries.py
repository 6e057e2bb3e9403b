"""The table of the libraries whose objects can be inputs. None is imported to recognise one."""

# By package: "module:function" in this folder, which takes the object and `ReadOptions`, and
# returns an `Input` or a list of them.
OPENERS = {
    "zarr": "zarr_groups:open_node",
    "h5py": "hdf5:open_node",
    "netCDF4": "objects:open_netcdf",
    "xarray": "xarray_objects:open_xarray",
    "anndata": "anndata_objects:open_anndata",
    "dask": "objects:open_dask",
    "scipy": "objects:open_scipy",
    "pandas": "frames:open_table",
    "pyarrow": "arrow_objects:open_arrow",
    "polars": "arrow_objects:open_polars",
}


def library_of(data: object) -> str:
    """The package in `OPENERS` that defines the object's class or one of its bases; else ""."""
    packages = (kind.__module__.partition(".")[0] for kind in type(data).__mro__)
    return next((package for package in packages if package in OPENERS), "")
