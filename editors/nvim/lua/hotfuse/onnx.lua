-- Lists the passes that would change an ONNX model, and runs those that the user ticks.
local checklist = require("hotfuse.checklist")
local server = require("hotfuse.server")
local given = server.given

local M = {}

--- Such as `fuse-gelu, 2 places (lossy)`.
local function describe(pass)
  local text = ("%s, %d %s"):format(pass.id, pass.matches, pass.matches == 1 and "place" or "places")
  if pass.isLossy then
    return text .. " (lossy)"
  elseif given(pass.needsOpset) then
    return text .. (" (raises the opset to %d)"):format(pass.needsOpset)
  end
  return text
end

local function to_item(pass, profile)
  local places = vim.tbl_map(function(source)
    return ("%s:%d"):format(vim.fn.fnamemodify(source.path, ":."), source.line)
  end, pass.sources)
  local figure = ""
  if given(pass.costUs) then
    figure = ("%.1f%%  %.0f µs  "):format(100 * pass.costUs / math.max(profile.totalUs, 1), pass.costUs)
  end
  return {
    pass = pass,
    title = pass.summary,
    figure = figure,
    -- The first place is always shown, and the others only on request.
    facts = places[1] and places[1] .. "  " .. describe(pass) or describe(pass),
    more = vim.list_extend(vim.list_slice(pass.changes), places, 2),
    is_ticked = pass.isDefault,
  }
end

local function to_list(name, model)
  local profile = given(model.profile)
  local costs = profile and "costs from " .. vim.fs.basename(profile.path) or "costs not measured"
  local size = ("%d nodes, opset %d"):format(model.nodes, model.opset)
  local list = {
    title = ("%s: %s, for %s; %s"):format(name, size, model.target, costs),
    keys = "<CR> go there   a optimise",
    items = {},
    footer = {},
  }
  local fine = {}
  local unchecked = {}
  for _, pass in ipairs(model.items) do
    if pass.matches > 0 then
      table.insert(list.items, to_item(pass, profile))
    else
      table.insert(given(pass.whyUnchecked) and unchecked or fine, pass.id)
    end
  end
  checklist.add_names(list.footer, "Fine", fine)
  checklist.add_names(list.footer, "Not checked", unchecked)
  vim.list_extend(list.footer, model.warnings)
  return list
end

local function optimise(uri, items)
  local choice = { uri = uri, select = {}, ignore = {} }
  for _, item in ipairs(items) do
    table.insert(item.is_ticked and choice.select or choice.ignore, item.pass.id)
    if item.is_ticked and given(item.pass.needsOpset) then
      choice.opset = math.max(choice.opset or 0, item.pass.needsOpset)
    end
  end
  server.tell("optimising; :Hotfuse cancel stops it")
  server.run("tuneOnnx", choice, function(result)
    local nodes = ("from %d to %d nodes"):format(result.nodesBefore, result.nodesAfter)
    local path = vim.fn.fnamemodify(result.path, ":.")
    server.tell(("%s, in %s. %s"):format(nodes, path, result.verification))
  end)
end

local function go_to(item)
  local source = item.pass.sources[1]
  if source then
    vim.cmd.wincmd("p")
    vim.cmd(("edit +%d %s"):format(source.line, vim.fn.fnameescape(source.path)))
  end
end

---@param path? string the model; by default, the current buffer's file
function M.open(path)
  path = path and vim.fs.abspath(path) or vim.api.nvim_buf_get_name(0)
  if not vim.endswith(path, ".onnx") then
    server.tell("name a model: :Hotfuse onnx model.onnx", vim.log.levels.ERROR)
    return
  end
  local uri = vim.uri_from_fname(path)
  server.run("onnxItems", { uri = uri }, function(model)
    local list = to_list(vim.fs.basename(path), model)
    checklist.open(list, function()
      optimise(uri, list.items)
    end, { ["<CR>"] = go_to })
  end)
end

return M
