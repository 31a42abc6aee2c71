# Finding libborax, or building it from the sources that came with the package.

const PACKAGE = dirname(@__DIR__)
const PACKAGE_ID = Base.UUID("6f0b7c52-9d3e-4a1b-8c67-2e5d41b9a7f3")
const LIBRARY_FILE = "libborax.so.1"

"The path of libborax: `BORAX_LIBRARY`, the checkout's own build, or one that is built now and kept."
function find_library()
    chosen = get(ENV, "BORAX_LIBRARY", "")
    if !isempty(chosen)
        isfile(chosen) || error("BORAX_LIBRARY is $(repr(chosen)), which is not a file. Give the path of $LIBRARY_FILE.")
        return abspath(chosen)
    end
    checkout = dirname(realpath(PACKAGE))
    isfile(joinpath(checkout, "include", "borax", "borax.h")) ? library_of_checkout(checkout) : library_of_clone()
end

function library_of_checkout(checkout)
    built = joinpath(checkout, "build", LIBRARY_FILE)
    isfile(built) && return built
    folder = joinpath(checkout, "build-julia")
    # The package is precompiled again when its bindings change, and then the library must follow.
    is_current = isfile(joinpath(folder, LIBRARY_FILE)) && !Base.generating_output()
    is_current || build_library(checkout, folder)
    joinpath(folder, LIBRARY_FILE)
end

function library_of_clone()
    folders = [joinpath(depot, "scratchspaces", string(PACKAGE_ID), basename(PACKAGE)) for depot in DEPOT_PATH]
    for folder in folders
        isfile(joinpath(folder, LIBRARY_FILE)) && return joinpath(folder, LIBRARY_FILE)
    end
    folder = first(folders)
    clone, commit = find_commit()
    mktempdir(mkpath(dirname(folder))) do work
        source, build, libraries = (mkpath(joinpath(work, name)) for name in ("source", "build", "libraries"))
        run(pipeline(`git --git-dir=$clone archive $commit`, `tar -x -C $source`))
        build_library(source, build)
        for name in filter(endswith(".so.1"), readdir(build))
            cp(joinpath(build, name), joinpath(libraries, name); follow_symlinks = true)
        end
        mv(libraries, folder; force = true) # so that the folder appears only once it is whole
    end
    joinpath(folder, LIBRARY_FILE)
end

# Pkg.add unpacks only julia/, into a folder named after that tree's hash. The rest stays in the depot's clone.
function find_commit()
    require_program("git")
    for depot in filter(depot -> isdir(joinpath(depot, "clones")), DEPOT_PATH), revisions in ("HEAD", "--all")
        for clone in readdir(joinpath(depot, "clones"); join = true)
            git = `git --git-dir=$clone`
            commits = readlines(pipeline(ignorestatus(`$git rev-list $revisions`); stderr = devnull))
            isempty(commits) && continue
            questions = IOBuffer(join(commit * ":julia\n" for commit in commits))
            for (commit, answer) in zip(commits, readlines(pipeline(`$git cat-file --batch-check`; stdin = questions)))
                hash, kind = split(answer)
                kind == "tree" && Base.version_slug(PACKAGE_ID, Base.SHA1(hash)) == basename(PACKAGE) && return clone, commit
            end
        end
    end
    error("Borax's C sources are neither beside $PACKAGE nor in a depot's clones. ",
          "Add the package again by its git URL, or set BORAX_LIBRARY to the path of $LIBRARY_FILE.")
end

function require_program(name)
    isnothing(Sys.which(name)) && error("Building libborax needs $name. Install it, or set BORAX_LIBRARY to a built library.")
end

function build_library(source, folder)
    require_program("cmake")
    @info "Building libborax, which takes a few minutes the first time" folder
    log = IOBuffer()
    configure = `cmake -S $source -B $folder -DCMAKE_BUILD_TYPE=Release -DBORAX_BUILD_TESTS=OFF -DBORAX_BUILD_PROGRAMS=OFF`
    for command in (configure, `cmake --build $folder --parallel $(Sys.CPU_THREADS) --target borax`)
        success(pipeline(command; stdout = log, stderr = log)) || error("Building libborax failed:\n", String(take!(log)))
    end
end
