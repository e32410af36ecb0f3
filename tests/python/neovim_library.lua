-- Beside Ruff's server, records a script that trains a library's model, and walks down into the library.
-- Then verifies and applies its fix, records again, which asks for the command's secret, and undoes the fix.

local PATIENCE_MS = 120000

local function await(what, is_done)
  assert(vim.wait(PATIENCE_MS, is_done, 100), "timed out: " .. what)
end

local function text()
  return table.concat(vim.fn.getline(1, "$"), "\n")
end

local function diagnostic_with(words)
  return vim.iter(vim.diagnostic.get(0)):find(function(diagnostic)
    return diagnostic.message:find(words, 1, true)
  end)
end

--- Hovers over the next `code`, follows the link to the function beneath it, and gives that function's name.
local function descend(code)
  assert(vim.fn.search("\\V" .. code, "cW") > 0, code)
  local name, uri, line
  await("a link beneath " .. code, function()
    local client = vim.lsp.get_clients({ name = "hotfuse", bufnr = 0 })[1]
    local params = client and vim.lsp.util.make_position_params(0, client.offset_encoding)
    local hover = client and client:request_sync("textDocument/hover", params, PATIENCE_MS).result
    if hover then
      name, uri, line = hover.contents.value:match("Beneath it, %[`(.-)`%]%(<(.-)#L(%d+)>%)")
    end
    return name ~= nil
  end)
  vim.cmd.edit("+" .. line .. " " .. vim.fn.fnameescape(vim.uri_to_fname(uri)))
  return name
end

vim.notify = function() end
vim.opt.runtimepath:append(vim.env.PLUGIN)
require("hotfuse").setup({ cmd = { vim.env.HOTFUSE, "server" } })
vim.lsp.config("ruff", { cmd = { "ruff", "server" }, filetypes = { "python" } })
vim.lsp.enable("ruff")
vim.cmd.edit("train.py")
local script = vim.api.nvim_get_current_buf()
await("both servers", function()
  return #vim.lsp.get_clients({ bufnr = script }) == 2
end)

vim.cmd("Hotfuse record OMP_NUM_THREADS=1 python train.py --token hunter2")
local walk = vim.tbl_map(descend, { "model(tokens", "model(", "decoder_layer(", "input_layernorm(" })
await("the library's finding", function()
  return diagnostic_with("per step") ~= nil
end)
vim.cmd("Hotfuse verify")
await("the verdict", function()
  return diagnostic_with("Verified") ~= nil
end)

vim.cmd("Hotfuse tune")
await("the list", function()
  return vim.bo.filetype == "hotfuse"
end)
assert(vim.fn.search("^\\[ ] .*Unfused RMSNorm", "cw") > 0, text())
vim.api.nvim_feedkeys("xa", "x", false)
await("the import", function()
  return table.concat(vim.fn.getbufline(script, 1, "$")):find("import hotfuse_patches") ~= nil
end)

local offered
vim.ui.input = function(options, on_typed)
  offered = options.default
  on_typed((offered:gsub("<redacted>", "hunter2")))
end
vim.cmd("Hotfuse record")
await("the comparison", function()
  return vim.fn.getline(1):find("Before and after") ~= nil
end)
local comparison = text()

vim.cmd("Hotfuse undo")
await("the patch module to go", function()
  return vim.fn.filereadable("hotfuse_patches.py") == 0
end)
io.stdout:write(vim.json.encode({ walk = walk, offered = offered, comparison = comparison }))
